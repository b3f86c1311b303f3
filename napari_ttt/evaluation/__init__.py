"""Methods and shifts compared on labelled patches, through the code that a click runs."""
