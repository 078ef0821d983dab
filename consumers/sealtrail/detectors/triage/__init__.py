"""From many alerts to the few that matter, and from one alert to the calls behind it."""
