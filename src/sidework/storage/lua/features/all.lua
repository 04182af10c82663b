-- The features, in the order in which they receive each event (see lib/events.lua).
-- A kind is stored in payloads, timers and routes, so it cannot be renamed.
--
-- Batches come after unique locks and limits, because the end of a member can start other jobs,
-- and those may need what the member held. Events that ask a question go in the reverse order, so
-- a closed batch rejects a job before it can replace a debounced one.
return {
  { kind = "result", module = "features/results" },
  { kind = "unique", module = "features/unique" },
  { kind = "limit", module = "features/limits" },
  { kind = "batch", module = "features/batches" },
  { kind = "chain", module = "features/batches/chain" },
  { kind = "state", module = "features/resumable" },
  { kind = "periodic", module = "features/periodic" },
  { kind = "expires", module = "features/expires" },
  { kind = "cancel", module = "features/cancel" },
}
