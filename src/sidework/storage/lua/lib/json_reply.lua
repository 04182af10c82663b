-- Encodes a reply with named fields as JSON.
--
-- cjson encodes an empty list as an object, so empty lists are left out, and the reader supplies
-- them as defaults. It also keeps only 14 digits of a number, so callers pass times and claim
-- numbers as text.

local function remove_empty_lists(fields)
  for name, value in pairs(fields) do
    if type(value) == "table" then
      if next(value) == nil then
        fields[name] = nil
      else
        remove_empty_lists(value)
      end
    end
  end
end

return function(fields)
  remove_empty_lists(fields)
  return cjson.encode(fields)
end
