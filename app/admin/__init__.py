"""Changes to the policy and the rules, shared by the API, the dashboard and the CLI."""
