"""Views of a sweep: the dashboard, the form, figures, reports and text."""
