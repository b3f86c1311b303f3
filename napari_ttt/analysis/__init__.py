"""The one record of what is known about a slide, its steps, and saving and loading it."""
