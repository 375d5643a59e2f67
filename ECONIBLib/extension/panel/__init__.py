"""The widgets and their controllers. In PythonQt, properties are attributes and calls take no keyword arguments."""
