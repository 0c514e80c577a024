"""The API's routes, one router a module. `api.app.ROUTERS` lists them."""
