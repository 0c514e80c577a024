"""What the API answers, as types that the server, the CLI and the pages share."""
