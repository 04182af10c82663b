-- Reads and sets single fields of a payload as text. Decoding and encoding the whole payload
-- would damage big integers, long floats and empty lists.
--
-- The arguments may be megabytes long, so they are never parsed. The search for a field goes from
-- the front as far as the arguments, and then from the back as far as the first large value.
local budget = require("lib/budget")

local find, match, sub, byte = string.find, string.match, string.sub, string.byte

local QUOTE, BACKSLASH, OPEN_BRACKET, OPEN_BRACE, CLOSE_BRACE = 34, 92, 91, 123, 125
local SEARCH_BYTES = 65536 -- At each end of the payload.
local LARGE_VALUE = 256 -- A list or object with more strings and brackets than this is large.
local TOKEN_COST = 80 -- The budget for parsing one string or bracket.

-- Returns the position of the quote that closes the string that opens at `at`.
local function closing_quote(text, at)
  repeat
    budget.left = budget.left - TOKEN_COST
    at = find(text, '"', at + 1, true)
    if not at then return nil end
    local before = at - 1
    while byte(text, before) == BACKSLASH do before = before - 1 end
  until (at - before) % 2 == 1
  return at
end

-- The same for reversed text, in which a backslash follows every escaped quote.
local function opening_quote(text, at)
  budget.left = budget.left - TOKEN_COST
  return (find(text, '"[^\\]', at + 1))
end

-- Returns the last position of the value that starts at `at`, or nil if the value has more than
-- `max_tokens` strings and brackets. `string_end` is one of the two functions above.
local function value_end(text, at, string_end, max_tokens)
  if not find(text, '^[]["{}]', at) then
    local after = find(text, "[%s,:}]", at)
    return after and after - 1
  end
  local depth = 0
  for _ = 1, max_tokens do
    local char = byte(text, at)
    if char == QUOTE then
      at = string_end(text, at)
    else
      depth = depth + ((char == OPEN_BRACKET or char == OPEN_BRACE) and 1 or -1)
      budget.left = budget.left - TOKEN_COST
    end
    if depth == 0 or not at then return at end
    at = find(text, '[]["{}]', at + 1)
    if not at then return nil end
  end
end

local function locate_from_front(raw, name)
  local text = #raw > SEARCH_BYTES and sub(raw, 1, SEARCH_BYTES) or raw
  local opening = match(text, '^%s*{%s*()"')
  while opening do
    local closing = closing_quote(text, opening)
    local first = closing and match(text, "^%s*:%s*()", closing + 1)
    if not first then return nil end
    local found = sub(text, opening + 1, closing - 1)
    if found == name then return first, value_end(raw, first, closing_quote, SEARCH_BYTES) end
    if found == "args" or found == "kwargs" then return nil end
    local max_tokens = found == "ties" and SEARCH_BYTES or LARGE_VALUE
    local last = value_end(text, first, closing_quote, max_tokens)
    opening = last and match(text, '^%s*,%s*()"', last + 1)
  end
end

local function locate_from_back(raw, quoted_name)
  local text, wanted = string.reverse(sub(raw, -SEARCH_BYTES)), string.reverse(quoted_name)
  local last = match(text, "^%s*}%s*()")
  while last do
    local first = value_end(text, last, opening_quote, LARGE_VALUE)
    local closing = first and match(text, '^%s*:%s*()"', first + 1)
    local opening = closing and opening_quote(text, closing)
    if not opening then return nil end
    if sub(text, closing, opening) == wanted then return #raw + 1 - first, #raw + 1 - last end
    last = match(text, "^%s*,%s*()", opening + 1)
  end
end

-- Returns the first and last position of a top-level field's value, or nil.
local function locate(raw, name)
  local quoted_name = '"' .. name .. '"'
  local is_long = #raw > SEARCH_BYTES
  local near_back = find(raw, quoted_name, is_long and -SEARCH_BYTES or 1, true)
  if not near_back and not is_long then return nil end
  local first, last = locate_from_front(raw, name)
  if last then return first, last end
  if near_back then return locate_from_back(raw, quoted_name) end
end

-- Returns a field's value, or nil if it is missing or is not of that Lua type.
local function get(raw, name, lua_type)
  local first, last = locate(raw, name)
  local ok, value
  if first then
    ok, value = pcall(cjson.decode, sub(raw, first, last))
  elseif (name == "jid" or name == "class" or name == "queue") and find(raw, name .. '"', 1, true)
  then
    -- Every job needs these fields, and another client may have put them between large values.
    budget.spend(3 * #raw)
    ok, value = pcall(function() return cjson.decode(raw)[name] end)
  end
  if ok and type(value) == lua_type then return value end
  return nil
end

-- Returns the position of the payload's final brace, or nil.
local function closing_brace(raw)
  if byte(raw, -1) == CLOSE_BRACE then return #raw end
  return (find(raw, "}%s*$", -math.min(#raw, SEARCH_BYTES)))
end

-- Returns whether the text looks like a JSON object with a "class" field.
local function is_job(raw)
  if not (find(raw, "^%s*{") and closing_brace(raw)) then return false end
  return (find(raw, '"class":', 1, true) or find(raw, '"class"%s*:')) ~= nil
end

-- Returns the payload with a field set to some JSON text. No field is added to an invalid job.
local function set(raw, name, json)
  -- cjson escapes slashes. Ruby does not, and Sidekiq finds a job by encoding it again.
  if find(json, "\\/", 1, true) then json = string.gsub(json, "\\(.)", { ["/"] = "/" }) end
  local first, last = locate(raw, name)
  if first and sub(raw, first, last) == json then return raw end -- Saves two copies.
  local brace = closing_brace(raw)
  if first and brace then return sub(raw, 1, first - 1) .. json .. sub(raw, last + 1) end
  if not is_job(raw) then return raw end
  return sub(raw, 1, brace - 1) .. ',"' .. name .. '":' .. json .. "}"
end

local function jid(raw)
  return get(raw, "jid", "string")
end

local function queue(raw)
  return get(raw, "queue", "string") or "default"
end

-- Returns whether the job was cancelled while a worker had claimed it.
local function is_cancelled(raw)
  return get(raw, "cancelled", "boolean")
end

return {
  locate = locate,
  get = get,
  set = set,
  closing_brace = closing_brace,
  is_job = is_job,
  jid = jid,
  queue = queue,
  is_cancelled = is_cancelled,
}
