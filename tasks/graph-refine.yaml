# A GraphAI graph that writes a draft, has it reviewed, and revises it until it is approved or three rounds have passed:
#   fanfold run tasks/graph-refine.yaml --model PROVIDER/MODEL
# Write something else with --set 'brief="A two-line notice that the lift is out of order."'.
version: 0.5
loop:
  while: :again.result
nodes:
  brief:
    value: A notice of under 60 words that the library closes for repairs from 3 to 14 June.
  draft:
    value: (none yet)
    update: :write.text
    isResult: true
  remarks:
    value: (none yet)
    update: :review.text

  write:
    agent: openAIAgent
    inputs:
      system: Write what the brief asks for. If there is a draft, revise it as the remarks say. Reply with the text alone.
      prompt: |
        Brief: ${:brief}
        Draft: ${:draft}
        Remarks: ${:remarks}

  review:
    agent: openAIAgent
    inputs:
      system: If the draft meets the brief, reply with the one word APPROVED. If not, say what to change.
      prompt: |
        Brief: ${:brief}
        Draft: ${:write.text}

  again:
    agent: compareAgent
    inputs:
      array:
        - [":review.text.trim().slice(0,8).toUpperCase()", "!=", APPROVED]
        - "&&"
        - ["@loop", "<", 2]
