# Corners of the graph language. Each case is a graph's `nodes`, with any other keys under `graph`, and either the
# results that it must give or a part of its error. `differs` marks a case where GraphAI 2.0.18 answers otherwise.

a static node can be a result, and null is a value:
  nodes:
    nothing: {value: null, isResult: true}
    out: {agent: copyAgent, inputs: {v: :nothing}, isResult: true}
  results: {nothing: null, out: {v: null}}

an undefined result releases dependents and is left out of the results:
  nodes:
    gap: {agent: copyAgent, inputs: {v: 1}, params: {namedKey: other}, isResult: true}
    out: {agent: copyAgent, inputs: {keys: :gap.default(none)}, isResult: true}
  results: {out: {keys: none}}

an undefined input is still a key:
  nodes:
    s: {value: {}}
    a: {agent: copyAgent, inputs: {gone: :s.x, here: 1}}
    out: {agent: copyAgent, inputs: {keys: :a.keys(), values: :a.values()}, isResult: true}
  results: {out: {keys: [gone, here], values: [null, 1]}}

keys of inputs are not resolved:
  nodes:
    s: {value: 1}
    out: {agent: copyAgent, inputs: {":s": :s, "${:s}": "${:s}"}, isResult: true}
  results: {out: {":s": 1, "${:s}": "1"}}

a template wins over a source, and its result is not read again:
  nodes:
    s: {value: s}
    out: {agent: copyAgent, inputs: {a: ":${:s}", b: ":s\nsecond line"}, isResult: true}
  results: {out: {a: ":s", b: ":s\nsecond line"}}

the first failed node as listed gives the error, with integer names first:
  nodes:
    child:
      agent: nestedAgent
      params: {supressError: true}
      graph:
        nodes:
          early: {agent: copyAgent}
          7: {agent: sleeperAgent, params: {duration: 60000}, timeout: 10}
    out: {agent: copyAgent, inputs: {message: :child.onError.message}, isResult: true}
  results: {out: {message: Timeout}}

a static node with only an update blocks its dependents in the first round:
  graph: {loop: {count: 3}}
  nodes:
    last: {update: :tick.n}
    seen: {value: [], update: :add.array, isResult: true}
    tick: {agent: copyAgent, inputs: {n: "@loop"}}
    add: {agent: pushAgent, inputs: {array: :seen, item: :last}}
  results: {seen: [0, 1]}
  differs: true

an undefined update keeps the value for the next round:
  graph: {loop: {count: 3}}
  nodes:
    kept: {value: old, update: :out.missing}
    out: {agent: copyAgent, inputs: {v: :kept, round: "@loop"}, isResult: true}
  results: {out: {v: old, round: 2}}
  differs: true

without a loop nothing is updated:
  nodes:
    n: {value: 1, update: :out.v, isResult: true}
    out: {agent: copyAgent, inputs: {v: 2}}
  results: {n: 1}

while false runs once:
  graph: {loop: {while: false}}
  nodes:
    out: {agent: copyAgent, inputs: {round: "@loop"}, isResult: true}
  results: {out: {round: 0}}
  differs: true

while true runs until a failure ends it:
  graph: {loop: {while: true}}
  nodes:
    out: {agent: lookupDictionaryAgent, inputs: {namedKey: "@loop"}, params: {0: a, 1: b}}
  error: "2"

a round in which everything is skipped still ends and updates:
  graph: {loop: {count: 3}}
  nodes:
    n: {value: 0, update: :n.add(1), isResult: true}
    never: {value: false}
    out: {agent: copyAgent, inputs: {v: 1}, if: :never}
  results: {n: 3}
  differs: true

an injected input of a looping child is updated:
  nodes:
    out:
      agent: nestedAgent
      inputs: {n: 10, loopCount: "2"}
      isResult: true
      graph:
        loop: {while: :n}
        nodes:
          n: {value: 0, update: :n.add(1), isResult: true}
          round: {agent: copyAgent, inputs: {v: "${@loop}"}, isResult: true}
  results: {out: {n: 12, round: {v: "1"}}}

a falsy default value is used:
  nodes:
    no: {value: false}
    zero: {agent: copyAgent, if: :no, defaultValue: 0, isResult: true}
    empty: {agent: copyAgent, if: :no, defaultValue: "", isResult: true}
    "false": {agent: copyAgent, if: :no, defaultValue: false, isResult: true}
  results: {zero: 0, empty: "", "false": false}
  differs: true

a default value is literal and gets passThrough:
  nodes:
    no: {agent: copyAgent, inputs: {v: 0}}
    out: {agent: copyAgent, if: :no.v, defaultValue: {a: :no}, passThrough: {b: :no.v}, isResult: true}
  results: {out: {a: :no, b: 0}}

anyInput sees only what had finished, even among nodes that never wait:
  nodes:
    a: {agent: copyAgent, inputs: {v: a}}
    b: {agent: copyAgent, inputs: {v: b}}
    out: {agent: copyAgent, anyInput: true, inputs: {all: [:b.v, :a.v]}, isResult: true}
  results: {out: {all: [a]}}

anyInput that has to queue sees what finished meanwhile:
  graph: {concurrency: 1}
  nodes:
    a: {agent: copyAgent, inputs: {v: a}}
    b: {agent: copyAgent, inputs: {v: b}}
    out: {agent: copyAgent, anyInput: true, inputs: {all: [:b.v, :a.v]}, isResult: true}
  results: {out: {all: [b, a]}}

anyInput is not started by params, but is by null or a literal:
  nodes:
    empty: {agent: echoAgent}
    nothing: {value: null}
    idle: {agent: echoAgent, anyInput: true, inputs: {params: {a: 1}, v: :empty.x}, isResult: true}
    byNull: {agent: sleeperAgent, anyInput: true, inputs: {v: :nothing}, isResult: true}
    byLiteral: {agent: copyAgent, anyInput: true, inputs: {v: :empty.x, w: 1}, isResult: true}
  results: {byNull: {}, byLiteral: {w: 1}}

anyInput stops waiting for its condition too:
  nodes:
    now: {value: 1}
    late: {agent: sleeperAgent, inputs: {v: true}}
    skipped: {agent: copyAgent, anyInput: true, inputs: {v: :now}, if: :late.v, isResult: true}
    ran: {agent: copyAgent, anyInput: true, inputs: {v: :now}, unless: :late.v, isResult: true}
  results: {ran: {v: 1}}

repeatUntil looks after passThrough and before output, and knows no functions:
  nodes:
    ok: {agent: echoAgent, passThrough: {a: [0]}, repeatUntil: {exists: .a.$0}, output: {b: .a}, isResult: true}
    bad:
      agent: nestedAgent
      params: {supressError: true}
      graph: {nodes: {x: {agent: echoAgent, params: {a: [0]}, repeatUntil: {exists: .a.length()}}}}
    out: {agent: copyAgent, inputs: {keys: :bad.keys()}, isResult: true}
  results: {ok: {a: [0], b: [0]}, out: {keys: [onError]}}

output is cut at every dot:
  nodes:
    out: {agent: echoAgent, params: {t: a.b}, output: {cut: .t.split(.), whole: ., deep: [{t: .t}], n: 1}, isResult: true}
  results: {out: {deep: [{t: a.b}], n: 1}}

other strings with an at sign stay as they are:
  nodes:
    out: {agent: copyAgent, inputs: {a: "@alice", b: "${@loop}-${:s}"}, isResult: true}
    s: {value: "$& $$ ${:s}"}
  results: {out: {a: "@alice", b: "0-$& $$ ${:s}"}}
  differs: true

bad JSON fails the node:
  nodes:
    s: {value: "{"}
    out: {agent: copyAgent, inputs: {v: :s.jsonParse()}}
  error: "node 'out': jsonParse()"
  differs: true

bad JSON in a condition fails the node:
  nodes:
    s: {value: "{"}
    out: {agent: echoAgent, if: :s.jsonParse()}
  error: "node 'out': jsonParse()"

bad JSON in an update fails its node:
  graph: {loop: {count: 1}}
  nodes:
    s: {value: "{", update: :s.jsonParse()}
    out: {agent: echoAgent}
  error: "node 's': jsonParse()"
  differs: true

an unknown dynamic agent fails the node:
  nodes:
    name: {value: copyAgnet}
    out: {agent: :name}
  error: "Did you mean 'copyAgent'?"
  differs: true

a dynamic graph is checked when its node runs:
  nodes:
    child: {value: {nodes: {x: {agent: copyAgent, input: {}}}}}
    out: {agent: nestedAgent, graph: :child}
  error: "Did you mean 'inputs'?"

an undefined input with no declared value fails the child:
  nodes:
    s: {value: {}}
    out: {agent: nestedAgent, inputs: {v: :s.x}, graph: {nodes: {x: {agent: echoAgent}}}}
  error: "the input 'v' is undefined"

throwError false suppresses nothing:
  nodes:
    out: {agent: nestedAgent, params: {throwError: false}, graph: {nodes: {x: {agent: copyAgent}}}}
  error: "node 'out', node 'x': "

a graph can run itself:
  nodes:
    countdown:
      value:
        nodes:
          next: {agent: nestedAgent, if: :n, graph: :self, inputs: {self: :self, n: :n.add(-1)}, isResult: true}
          here: {agent: copyAgent, inputs: {n: :n}, params: {namedKey: n}, isResult: true}
    out: {agent: nestedAgent, graph: :countdown, inputs: {self: :countdown, n: 2}, isResult: true}
  results: {out: {here: 2, next: {here: 1, next: {here: 0}}}}

a map of no rows is empty:
  nodes:
    plain: &empty {agent: mapAgent, inputs: {rows: []}, graph: {nodes: {x: {agent: echoAgent}}}, isResult: true}
    composite: {<<: *empty, params: {compositeResult: true}}
    keyed: {<<: *empty, params: {compositeResultKey: x}}
  results: {plain: [], composite: {}, keyed: []}
  differs: true

a map leaves a declared value alone for an undefined input:
  nodes:
    s: {value: {}}
    out:
      agent: mapAgent
      inputs: {rows: [null], v: :s.x}
      params: {resultAll: true}
      graph: {nodes: {v: {value: kept}, x: {agent: echoAgent}}}
      isResult: true
  results: {out: [{v: kept, x: {}, row: null, __mapIndex: 0}]}
  differs: true

a map takes its params from inputs too, and lists names as GraphAI does:
  nodes:
    m:
      agent: mapAgent
      inputs: {first: 1, rows: [a, b], params: {rowKey: item, limit: 1, resultAll: true}}
      graph: {nodes: {x: {agent: copyAgent, inputs: {v: :item}}}}
    out: {agent: copyAgent, inputs: {keys: :m.$last.keys(), v: :m.$last.x.v}, isResult: true}
  results: {out: {keys: [x, __mapIndex, first, item, params], v: a}}

a large map of maps carries undefined, shared inputs and a loop:
  nodes:
    numbers: {agent: countingAgent, params: {count: 18}}
    m:
      agent: mapAgent
      inputs: {rows: :numbers.list, all: :numbers.list, gaps: [:numbers.none]}
      params: {compositeResultKey: sum}
      graph:
        nodes:
          inner:
            agent: mapAgent
            inputs: {rows: :all, outer: :row, gaps: :gaps}
            params: {compositeResultKey: n}
            graph:
              loop: {count: 2}
              nodes:
                n: {value: 0, update: :add.result, isResult: true}
                add: {agent: dataSumTemplateAgent, inputs: {array: [:n, :row, :outer, :gaps.$0.default(1)]}}
          sum: {agent: copyAgent, inputs: {v: :inner.sum()}, params: {namedKey: v}, isResult: true}
    out: {agent: copyAgent, inputs: {first: :m.$0, last: :m.$last}, isResult: true}
  results: {out: {first: 342, last: 954}}

the failed row of a map is named:
  nodes:
    out:
      agent: mapAgent
      inputs: {rows: ["1", "{", "["]}
      graph: {nodes: {parse: {agent: jsonParserAgent, inputs: {text: :row}}}}
  error: "node 'out', row 1, node 'parse': "

rows must be an array, whatever supressError says:
  nodes:
    out: {agent: mapAgent, inputs: {rows: text}, params: {supressError: true}, graph: {nodes: {x: {agent: echoAgent}}}}
  error: "'rows' must be an array, but is text"

objects are equal only if they are the same one:
  nodes:
    s: {value: {a: 1}}
    same: {agent: compareAgent, inputs: {array: [:s, "==", :s]}, isResult: true}
    alike: {agent: compareAgent, inputs: {array: [:s, "==", {a: 1}]}, isResult: true}
    number: {agent: compareAgent, inputs: {array: [1.0, "==", 1]}, isResult: true}
    flag: {agent: compareAgent, inputs: {array: [0, "==", false]}, isResult: true}
  results: {same: {result: true}, alike: {result: false}, number: {result: true}, flag: {result: false}}

stringTemplate fills repeats, and never what it put in:
  nodes:
    out: {agent: stringTemplateAgent, inputs: {a: "${b}", b: 2}, params: {template: "${a} ${b} ${b} ${c}"}, isResult: true}
  results: {out: "${b} 2 2 ${c}"}
  differs: true

the splitter counts UTF-16 units and keeps an emoji whole:
  nodes:
    out: {agent: stringSplitterAgent, inputs: {text: "a😀bc"}, params: {chunkSize: 2, overlap: 0}, isResult: true}
  results: {out: {contents: ["a😀", b, c], count: 3, chunkSize: 2, overlap: 0}}
  differs: true

a splitter that cannot advance fails:
  nodes:
    out: {agent: stringSplitterAgent, inputs: {text: abc}, params: {chunkSize: 2, overlap: 2}}
  error: "larger than 'overlap'"

sums take text for numbers:
  nodes:
    sum: {agent: dataSumTemplateAgent, inputs: {array: ["1", "2"]}, isResult: true}
    total: {agent: totalAgent, inputs: {array: [{a: "1"}, [{a: "2"}]]}, isResult: true}
  results: {sum: {result: 3}, total: {data: {a: 3}}}
  differs: true

a fetch can be shown without being sent:
  nodes:
    out:
      agent: vanillaFetchAgent
      inputs: {url: "http://127.0.0.1:1?old=1", queryParams: {q: "a b&c", n: 2.0}, body: {x: [1]}, headers: {b: "2"}}
      params: {debug: true, headers: {a: "1"}}
      isResult: true
  results:
    out:
      url: "http://127.0.0.1:1/?q=a+b%26c&n=2"
      method: POST
      headers: {a: "1", b: "2", Content-Type: application/json}
      body: '{"x":[1]}'
