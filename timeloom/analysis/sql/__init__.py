"""SQL over a trace, under Perfetto's names. Only this folder uses DuckDB and Arrow."""
