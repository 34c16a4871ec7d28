# A prompt module from plugin.py adds its own tag to the output format.
#   FANFOLD_PLUGINS=tasks/plugin.py fanfold run tasks/mood.yaml tasks/documents --model PROVIDER/MODEL
model: echo
prompt: Write a headline for this news.
modules: [mood]
output:
  guide: [{content: "- <headline> (required): eight words at most.", priority: 70}]
