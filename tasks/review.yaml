# A workflow of your own, from plugin.py.
#   FANFOLD_PLUGINS=tasks/plugin.py fanfold run tasks/review.yaml tasks/documents --model PROVIDER/MODEL
workflow: review
model: echo
options: {readers: [a child, a shopkeeper]}
