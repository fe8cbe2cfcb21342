"""Sessions: their options, loading, running and pickling."""
