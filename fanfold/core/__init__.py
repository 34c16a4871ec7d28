"""What every other package uses: errors, usage, the codec, settings, templates and the options of a job."""
