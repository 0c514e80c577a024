"""One file a rule. Each has `check`, which gives a finding or None; `straggler` compares ranks."""
