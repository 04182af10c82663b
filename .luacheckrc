std = "lua51"
max_line_length = 100
read_globals = {
  "redis", "cjson", "cmsgpack", "KEYS", "ARGV", -- From Redis.
  "key", "prefix", "call", "try", -- From storage/scripts.py and lib/prelude.lua.
}
-- Its variables are for the files that follow it.
files["src/sidework/storage/lua/lib/prelude.lua"] = { unused = false }
