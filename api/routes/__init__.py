"""One router a module. `api.app` includes every module found here."""
