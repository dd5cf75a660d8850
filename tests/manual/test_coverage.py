"""Every fenced block of the docs is run by some test. A new block fails here until a test is named for it."""

import re

from loadtest.harness.gateway_process import ROOT
from tests.support.manual import blocks

# For each page, the tests that run its blocks, and the languages of the blocks that each runs.
RUN_BY = {
    "../README.md": {
        "test_the_readmes_first_command_starts_the_demo": "sh",
        "test_the_readmes_app_shows_what_is_sent_and_published": "python html sh sh",
    },
    "../CONTRIBUTING.md": {"test_ci_runs_the_contributors_commands_and_pytest_knows_their_arguments": "sh"},
    "access.md": {
        "test_the_examples_in_the_manual": "python",
        "test_a_sync_from_postgresql_and_the_transcripts_of_explain_and_verify": "console",
    },
    "sync.md": {
        "test_the_examples_in_the_manual": "python",
        "test_import_export_and_sync_from_the_command_line": "sh csv csv",
        "test_a_sync_from_postgresql_and_the_transcripts_of_explain_and_verify": "sh console",
    },
    "benchmarks.md": {"test_the_load_tests_take_the_documented_arguments": "sh"},
    "cli.md": {"test_publishing_from_the_command_line_and_with_curl": "sh"},
    "clients.md": {
        "test_installing_the_javascript_client": "sh",
        "test_node_publishes_to_a_browser_through_nginx": "html",
        "test_the_python_bot": "python",
    },
    "concepts.md": {"test_the_model_of_an_app_gives_the_access_that_its_comments_say": "python"},
    "deployment.md": {
        "test_the_compose_example_as_far_as_it_goes_without_docker": "sh",
        "test_the_systemd_example_as_far_as_it_goes_without_systemd": "sh",
    },
    "events.md": {"test_the_manuals_examples_run": "python", "test_the_manuals_handler_gets_a_push": "sh python"},
    "follow.md": {"test_roles_need_only_the_documented_rights": "sql"},
    "http.md": {
        "test_publishing_from_the_command_line_and_with_curl": "sh json",
        "test_every_call_works_behind_nginx_under_a_prefix": "nginx",
    },
    "protocol.md": {"test_the_frames_of_the_protocol": "json json json"},
    "python.md": {"test_the_manuals_examples_run": "python python"},
    "redis-topologies.md": {
        "test_the_url_with_certificates": "text",
        "test_tls_with_an_acl_user_and_odd_passwords": "text",
    },
    "segments.md": {"test_segments_and_activity": "python python sh sh"},
    "sizing.md": {"test_the_load_tests_take_the_documented_arguments": "sh"},
    "tracing.md": {"test_tracing_a_message_to_a_mistyped_team": "sh json"},
    "visitors.md": {"test_a_page_with_only_an_event_source_resumes": "html"},
    "how-to/approval.md": {"test_the_approving_backend": "sh json python"},
    "how-to/django.md": {"test_django": "python sh python"},
    "how-to/fastapi.md": {"test_fastapi": "python"},
    "how-to/identity-providers.md": {"test_a_providers_tokens_get_in": "sh " * 6},
    "how-to/nginx.md": {"test_node_publishes_to_a_browser_through_nginx": "nginx sh"},
    "how-to/node.md": {"test_node_publishes_to_a_browser_through_nginx": "js " * 4, "test_plain_sql_and_node": "js"},
    "how-to/postgres.md": {"test_plain_sql_and_node": "sql sh sql sql"},
    "how-to/react.md": {"test_components_share_a_client_in_strict_mode": "jsx"},
    "how-to/sse.md": {"test_a_stock_client_listens_and_resumes": "sh js java"},
    "how-to/streaming.md": {"test_an_answer_survives_a_reload_and_can_be_stopped": "python html"},
    "how-to/testing.md": {"test_the_how_to_passes_whatever_the_shell_has_set": "python python"},
    "tutorial.md": {"test_every_step_prints_what_the_tutorial_says": "sh " * 8 + "text " * 7},
}
DIAGRAMS = "mermaid"


def test_every_block_has_a_test():
    docs = ROOT / "docs"
    pages = [
        *(f"../{file.name}" for file in ROOT.glob("*.md")),
        *(str(f.relative_to(docs)) for f in docs.rglob("*.md")),
    ]
    for page in pages:
        languages = [block.language or "text" for block in blocks(page)]
        fences = re.findall(r"^\s*(?:```|~~~)", (docs / page).read_text(), re.M)
        assert len(fences) == 2 * len(languages), f"{page} has a block that `blocks` cannot read."
        examples = sorted(language for language in languages if language != DIAGRAMS)
        tested = sorted(" ".join(RUN_BY.get(page, {}).values()).split())
        assert examples == tested, f"Run each block of {page} in a test, and name that in RUN_BY."


def test_the_named_tests_exist():
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert {name for tests in RUN_BY.values() for name in tests} - {*re.findall(r"def (test_\w+)", sources)} == set()
