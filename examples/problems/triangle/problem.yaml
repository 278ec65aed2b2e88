problem_format_version: 2025-09
type: scoring
name: Triangular Numbers
uuid: 0b6f5d0e-6c1a-4f0b-9d53-7a41c2e8b914
