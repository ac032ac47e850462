"""The limits of --fail-if: their language, and whether they hold."""
