"""One file a dock. All docks of a viewer show its one workspace."""
