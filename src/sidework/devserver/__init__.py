"""A throwaway Redis or Valkey server for development and tests."""
