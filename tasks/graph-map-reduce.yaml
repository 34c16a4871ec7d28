# A GraphAI graph that cuts each document into parts, takes notes on the parts in parallel, and merges the notes:
#   fanfold run tasks/graph-map-reduce.yaml tasks/documents --model PROVIDER/MODEL
# Ask about something else with --set 'focus="every person who is named"'.
version: 0.5
nodes:
  focus:
    value: every date, time and amount

  parts:
    agent: stringSplitterAgent
    inputs: {text: :row.text}
    params: {chunkSize: 6000, overlap: 300}

  notes:
    agent: mapAgent
    inputs: {rows: :parts.contents, focus: :focus}
    params: {rowKey: part, compositeResultKey: note}
    graph:
      nodes:
        note:
          agent: openAIAgent
          # The splitter's last part may be empty.
          if: :part.trim()
          inputs:
            system: Take short notes on ${:focus} in the text. Use nothing but the text.
            prompt: :part
          output: {text: .text}
          isResult: true

  report:
    agent: openAIAgent
    if: :notes
    inputs:
      system: Merge these notes on ${:focus} into one list, without repeats.
      prompt: :notes.toJSON()
    output: {text: .text}
    isResult: true
