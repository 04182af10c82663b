"""What a job can opt into. Each feature has its other half in storage/lua/features, and imports no other."""
