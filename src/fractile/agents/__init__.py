"""Pure functions over one state tree: acting, observing and learning."""
