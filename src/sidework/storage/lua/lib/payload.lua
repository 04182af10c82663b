-- Reads and sets single fields of a payload as text. Decoding and encoding it would damage big integers,
-- long floats and empty lists.
--
-- The arguments may be megabytes of tokens, so they are never walked. A field is looked for from
-- the front as far as the arguments, and then from the back as far as the first large value.
--include lib/budget

local find, match, sub, byte = string.find, string.match, string.sub, string.byte
local QUOTE, BACKSLASH = 34, 92
local REACH = 65536 -- How many bytes are searched at each end.
local LARGE_VALUE = 256 -- The strings and brackets that make a list or an object large.
local REQUIRED = { jid = true, class = true, queue = true }
local TOKEN_COST = 80 -- Walking a token takes as long as moving so many bytes.

local function closing_quote(text, at)
  repeat
    budget = budget - TOKEN_COST
    at = find(text, '"', at + 1, true)
    if not at then return end
    local before = at - 1
    while byte(text, before) == BACKSLASH do before = before - 1 end
  until (at - before) % 2 == 1
  return at
end

-- The same in reversed text, where a backslash follows every quote within a string.
local function opening_quote(text, at)
  budget = budget - TOKEN_COST
  return (find(text, '"[^\\]', at + 1))
end

-- The last position of the value that starts at `at`, or nil if it has more than `tokens`.
local function value_end(text, at, string_end, tokens)
  if not find(text, '^[]["{}]', at) then
    local after = find(text, "[%s,:}]", at)
    return after and after - 1
  end
  local depth = 0
  for _ = 1, tokens do
    local char = byte(text, at)
    if char == QUOTE then
      at = string_end(text, at)
    else
      depth, budget = depth + ((char == 91 or char == 123) and 1 or -1), budget - TOKEN_COST -- [ {
    end
    if depth == 0 or not at then return at end
    at = find(text, '[]["{}]', at + 1)
    if not at then return end
  end
end

local function locate_from_front(raw, name)
  local text = #raw > REACH and sub(raw, 1, REACH) or raw
  local opening = match(text, '^%s*{%s*()"')
  while opening do
    local closing = closing_quote(text, opening)
    local first = closing and match(text, "^%s*:%s*()", closing + 1)
    if not first then return end
    local found = sub(text, opening + 1, closing - 1)
    if found == name then return first, value_end(raw, first, closing_quote, REACH) end
    if found == "args" or found == "kwargs" then return end
    local last = value_end(text, first, closing_quote, found == "ties" and REACH or LARGE_VALUE)
    opening = last and match(text, '^%s*,%s*()"', last + 1)
  end
end

local function locate_from_back(raw, label)
  local text, wanted = string.reverse(sub(raw, -REACH)), string.reverse(label)
  local last = match(text, "^%s*}%s*()")
  while last do
    local first = value_end(text, last, opening_quote, LARGE_VALUE)
    local closing = first and match(text, '^%s*:%s*()"', first + 1)
    local opening = closing and opening_quote(text, closing)
    if not opening then return end
    if sub(text, closing, opening) == wanted then return #raw + 1 - first, #raw + 1 - last end
    last = match(text, "^%s*,%s*()", opening + 1)
  end
end

-- The first and last position of a top-level field's value.
local function locate(raw, name)
  local label = '"' .. name .. '"'
  local near_back = find(raw, label, #raw > REACH and -REACH or 1, true)
  if not near_back and #raw <= REACH then return end
  local first, last = locate_from_front(raw, name)
  if last then return first, last end
  if near_back then return locate_from_back(raw, label) end
end

-- A field's value if it is of that Lua type.
local function field(raw, name, kind)
  local first, last = locate(raw, name)
  local ok, value
  if first then
    ok, value = pcall(cjson.decode, sub(raw, first, last))
  elseif REQUIRED[name] and find(raw, name .. '"', 1, true) then
    -- Every job should have these. Another client may have put them between two large values.
    spend(3 * #raw)
    ok, value = pcall(function() return cjson.decode(raw)[name] end)
  end
  if ok and type(value) == kind then return value end
end

local function closing_brace(raw)
  return byte(raw, -1) == 125 and #raw or (find(raw, "}%s*$", -math.min(#raw, REACH)))
end

local function is_job(raw)
  return find(raw, "^%s*{") and closing_brace(raw)
    and (find(raw, '"class":', 1, true) or find(raw, '"class"%s*:'))
end

-- The payload with a field set to some JSON text. What is no job stays as it is.
local function with_field(raw, name, json)
  -- cjson escapes slashes and Ruby does not. Sidekiq finds a job by encoding it again.
  if find(json, "\\/", 1, true) then json = string.gsub(json, "\\(.)", { ["/"] = "/" }) end
  local first, last = locate(raw, name)
  if first and sub(raw, first, last) == json then return raw end -- Spares two copies.
  local brace = closing_brace(raw)
  if first and brace then return sub(raw, 1, first - 1) .. json .. sub(raw, last + 1) end
  return is_job(raw) and sub(raw, 1, brace - 1) .. ',"' .. name .. '":' .. json .. "}" or raw
end
