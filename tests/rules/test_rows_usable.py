def test_a_line_that_is_cut_short_and_a_chat_that_is_refused(check, tiny, tmp_path):
    def rules_broken(last):
        (path := tmp_path / "chats.jsonl").write_text(f"{line}\n" * 30 + last)
        return [each.rule for each in check(tiny, suites=[], chats=[{"file": str(path)}]).findings]

    line = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}'
    assert not rules_broken(line)
    assert rules_broken(line[:20]) == rules_broken(line.replace("user", "narrator")) == ["rows-usable"]
