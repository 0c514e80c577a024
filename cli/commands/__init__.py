"""Commands: each validates its arguments, calls the product and hands the answer to `render`."""
