"""The HTML pages (a period's audit report and a timeline), and the record that somebody reviewed a period."""
