"""From overrides and YAML files to typed configs and instantiated components."""
