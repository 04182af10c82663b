-- Sends `command name words...` as several commands, because Lua cannot unpack a long list.
-- Each has an even number of words, so that fields stay with their values.

local WORDS_PER_COMMAND = 1000

return function(command, name, words)
  for at = 1, #words, WORDS_PER_COMMAND do
    call(command, name, unpack(words, at, math.min(at + WORDS_PER_COMMAND - 1, #words)))
  end
end
