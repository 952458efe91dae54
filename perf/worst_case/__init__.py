"""Benchmark `worst_case` against AutoLyap, and check it against scans."""
