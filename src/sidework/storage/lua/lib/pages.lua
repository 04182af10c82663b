-- Reads any place a page at a time, while other jobs come and go. A job may be seen twice.
--include lib/aside
--include lib/base

-- A removal shifts the unread entries towards the back of the queue, and a requeue shifts them away
-- from its front. So the cursor counts from both ends, and the page starts at the earlier.
-- Pages also overlap, in case both happen between two calls.
local function list_page(place, cursor, size)
  local raws, marks, length = {}, {}, tonumber(try("LLEN", place)) or 0
  local read, unread = match(cursor, "^(%d+):(%d+)$")
  local from = read and math.max(0, math.min(tonumber(read), length - unread)) or 0
  local count = in_chunks(size, function(count)
    local chunk = try("LRANGE", place, from + #raws, from + #raws + count - 1)
    for _, raw in ipairs(chunk) do raws[#raws + 1], marks[#raws + 1] = raw, from + #raws end
    return chunk
  end, math.min(from, length - from))
  if count == 0 or from + count >= length then return 0, raws, marks end
  local next_from = from + count - math.floor(count / 8)
  return next_from .. ":" .. length - next_from, raws, marks
end

-- Returns the next cursor (0 or "0" at the end), the payloads, and for each its score, field or index.
local function page(kind, place, cursor, size)
  if kind == "list" then return list_page(place, cursor, size) end
  local raws, marks, ended = {}, {}, false
  in_chunks(size, function(count)
    local first = #raws + 1
    for _ = 1, 20 do -- A scan may come back with nothing before its end.
      if ended or raws[first] then break end
      local reply = call(kind == "zset" and "ZSCAN" or "HSCAN", place, cursor, "COUNT", count)
      cursor, ended = reply[1], reply[1] == "0"
      for i = 1, #reply[2], 2 do
        local a, b = reply[2][i], reply[2][i + 1]
        if kind == "zset" then
          raws[#raws + 1], marks[#raws + 1] = a, b
        elseif tonumber(a) then
          raws[#raws + 1], marks[#raws + 1] = behind(b), a
        end
      end
    end
    return { unpack(raws, first) }
  end)
  return cursor, raws, marks
end

-- The payload and score of a debounced job in `schedule`. Each call replaces its entry, so a scan
-- can miss it.
local function debounced_payload(jid)
  local ok, ties = pcall(cjson.decode, match(call("HGET", key.tied, jid) or "", "^%S+ (.*)") or "")
  local tie = ok and type(ties) == "table" and ties.unique
  if type(tie) ~= "table" or type(tie.key) ~= "string" then return end
  local raw = call("HGET", key.debounced, tie.key)
  local due = raw and field(raw, "jid", "string") == jid and call("ZSCORE", key.schedule, raw)
  if due then return raw, due end
end
