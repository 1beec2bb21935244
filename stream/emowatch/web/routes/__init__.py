"""The HTTP routes, with one module per resource.

Each route declares its `operation_id`, because generated clients depend on it and FastAPI would otherwise
derive it from the function name. A route's docstring is its description in the OpenAPI document.
"""
