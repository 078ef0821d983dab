import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from sealtrail.integrations.langchain import Recording
from sealtrail.integrations.langgraph import ModelCalls
from sealtrail.recorder import MemoryRecorder
from tests.integrations.frameworks import Ask, ChatModel, chat_model, run_graph


def test_a_command_to_the_parent_graph_is_a_hand_off():
    def transfer() -> Command:
        """Hand over."""
        return Command(goto="writer", graph=Command.PARENT)

    recorder, graph, reached = MemoryRecorder(), StateGraph(MessagesState), []
    model = chat_model([Ask("transfer", {})])
    graph.add_node("triage", create_agent(model, [transfer], middleware=[Recording(recorder)]))
    graph.add_node("writer", reached.append).add_edge(START, "triage")
    run_graph(graph.compile(), False)

    assert reached
    assert (recorder.events[-1]["inputs"], recorder.events[-1]["session_id"]) == (
        {"to_agent": "writer"},
        "thread-1",
    )


def test_arguments_that_are_not_json_are_a_rejected_call():
    recorder = MemoryRecorder()
    reply = AIMessage("", invalid_tool_calls=[{"name": "search", "args": "{oops", "id": "c1", "error": None}])
    ChatModel(messages=iter([reply])).invoke("Go.", {"callbacks": [ModelCalls(recorder)]})
    assert [(call["arguments"], call["execution_status"]) for call in recorder.calls] == [
        ("{oops", "rejected")
    ]


def test_a_model_that_fails_is_an_error_event():
    recorder, model = MemoryRecorder(), ChatModel(messages=(1 / 0 for _ in range(1)))
    with pytest.raises(ZeroDivisionError):
        run_graph(create_agent(model, [], middleware=[Recording(recorder)]), False)
    assert [event["error_type"] for event in recorder.events] == ["ZeroDivisionError"]
