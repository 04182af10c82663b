#!lua flags=no-writes
-- Searches one page of a location for a job.
--
-- ARGV: jid, the location's type, its key, and a cursor. For a sorted set, "around" and a score
--   may replace the cursor, to search only near that score.
-- Reply: { 0, payload, position } if the job was found, and otherwise { next cursor }.
local payload = require("lib/payload")
local scan = require("lib/scan")

local PAGE_SIZE = 2000

local jid, key_type, location, cursor = unpack(ARGV)

local function read_around(score)
  local first = call("ZCOUNT", location, "-inf", "(" .. score - 1)
  local size = math.min(PAGE_SIZE, call("ZCOUNT", location, score - 1, score + 2))
  local raws = {}
  scan.read_within_budget(size, function(count)
    local chunk = call("ZRANGE", location, first + #raws, first + #raws + count - 1)
    for _, raw in ipairs(chunk) do raws[#raws + 1] = raw end
    return chunk
  end)
  return raws
end

local next_cursor, raws, positions
if cursor == "around" then
  local debounced, due = require("features/unique/debounce").find(jid)
  if debounced then return { 0, debounced, due } end
  next_cursor, raws, positions = 0, read_around(tonumber(ARGV[5])), {}
else
  next_cursor, raws, positions = scan.page(key_type, location, cursor, PAGE_SIZE)
end

for i, raw in ipairs(raws) do
  if raw:find(jid, 1, true) and payload.jid(raw) == jid then
    return { 0, raw, positions[i] or call("ZSCORE", location, raw) }
  end
end
return { next_cursor }
