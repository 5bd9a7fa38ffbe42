"""Every kind of environment behind one interface."""
