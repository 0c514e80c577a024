"""Commands about notices to owners, and their exemptions."""
