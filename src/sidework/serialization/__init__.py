"""Converts arguments, results and other values to JSON and back, guided by their annotations.

A value must reach the job equal to what was sent, or be rejected when it is enqueued. So a
value is decoded again right after it is encoded, and compared with the original.

- `codec` does that for one value. `arguments` uses it for a call, and `values` for results,
  steps and cursors.
- `types` handles the annotations that msgspec supports. `composites`, `unions` and `pydantic`
  handle the others.
- `equality` makes the comparison. `fast_path` recognises the values that do not need it.
- `timezones` and `unset_fields` preserve what JSON would lose, and `unknown_fields` detects
  fields that an older worker would drop.
"""
