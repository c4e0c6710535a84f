//! Settings that are refused.

use crate::harness::define;

const FIELDS: &str = "k:text v:int window_end:timestamp";

/// Each case is settings, the key at fault, and a part of the message.
fn assert_refused(kind: &str, cases: &[(&str, Option<&str>, &str)]) {
    for (settings, key, words) in cases {
        let error = define(kind, settings, FIELDS).err().unwrap_or_else(|| panic!("{settings} is accepted"));
        assert!(error.to_string().contains(words), "{settings}: {error}");
        assert_eq!((error.key.as_deref(), error.stage.as_deref()), (*key, Some("op")), "{error}");
        assert!(error.line.is_some());
    }
}

#[test]
fn filter() {
    assert_refused(
        "filter",
        &[("", None, "the key `where` is missing"), ("where = 'v + 1'", Some("where"), "bool")],
    );
}

#[test]
fn map() {
    assert_refused(
        "map",
        &[
            ("set = { a = 'b', b = 'v' }", Some("set.a"), "set `b` before `a`"),
            ("set = { a = 'a + 1' }", Some("set.a"), "field `a`; use one of"),
            ("set = { '*' = 'v' }", Some("set.*"), "choose another name"),
            ("keep = ['window_edn']", Some("keep"), "did you mean `window_end`?"),
            ("keep = []", Some("keep"), "no field is left"),
            ("keep = ['v']\ndrop = ['v']", Some("drop"), "no field is left"),
        ],
    );
}

#[test]
fn an_unknown_field_is_named_so_that_a_source_can_supply_it() {
    for (kind, settings) in [
        ("map", "set = { a = 'other', other = 'v' }"),
        ("map", "drop = ['other']"),
        ("running", "aggregate = { n = 'sum(other)' }"),
        ("window", "count = 1\nkey = ['other']"),
        ("kalman", "field = 'other'"),
    ] {
        let error = define(kind, settings, "v:int *:json").err().unwrap();
        assert_eq!(error.unknown_field.as_deref(), Some("other"), "{error}");
    }
}

#[test]
fn running_and_its_aggregates() {
    let key = Some("aggregate.n");
    assert_refused(
        "running",
        &[
            ("", None, "the key `aggregate` is missing"),
            ("aggregate = {}", Some("aggregate"), "the table is empty"),
            ("ttl = '0s'\naggregate = { n = 'count(*)' }", Some("ttl"), "longer than zero"),
            ("key = ['k']\naggregate = { k = 'count(*)' }", Some("aggregate.k"), "name of a key field"),
            ("aggregate = { '*' = 'count(*)' }", Some("aggregate.*"), "choose another name"),
            ("aggregate = { n = 'sum(DISTINCT v)' }", key, "`sum` does not support DISTINCT"),
            ("aggregate = { n = 'mode(v)' }", key, "mode"),
            ("aggregate = { n = 'count(DISTINCT v, k)' }", key, "write it as `count(DISTINCT x)`"),
            ("aggregate = { n = 'median(k)' }", key, "`median` needs a number, but its argument is text"),
            ("aggregate = { n = 'quantile(v)' }", key, "write it as `quantile(x, q)`"),
            ("aggregate = { n = 'quantile(v, 95)' }", key, "`q` must be a constant from 0 to 1"),
            ("aggregate = { n = 'quantile(v, v)' }", key, "`q` must be a constant"),
            (
                "aggregate = { n = 'approx_distinct(v, 0)' }",
                key,
                "`error` must be a constant from 0.002 to 0.5",
            ),
            ("aggregate = { n = 'heavy_hitters(v, 2.5)' }", key, "`k` must be a whole number"),
            ("aggregate = { n = 'v' }", key, "aggregate"),
            ("aggregate = { n = 'sum(k)' }", key, "`sum` needs a number, but its argument is text"),
            ("aggregate = { n = 'sum(*)' }", key, "`sum` takes one argument"),
            ("aggregate = { n = 'max(v, v)' }", key, "`max` takes one argument"),
        ],
    );
}

#[test]
fn window() {
    assert_refused(
        "window",
        &[
            ("", None, "add one of `size`, `gap`, `count`"),
            ("size = '1s'\ncount = 2", Some("count"), "exclude each other"),
            ("gap = '1s'\nslide = '1s'", Some("slide"), "`slide` goes with `size`, not with `gap`"),
            ("count = 1\nzone = 'UTC'", Some("zone"), "`zone` goes with `size`"),
            ("gap = '1s'\ncorrections = '1h'", Some("corrections"), "`corrections` goes with `size`"),
            ("size = '1s'\ncorrections = '1h'\nsplit = true", Some("split"), "cannot be split"),
            ("size = '0s'", Some("size"), "longer than zero"),
            ("size = 10", Some("size"), "with its unit"),
            ("size = '1s'\nslide = '0s'", Some("slide"), "longer than zero"),
            ("gap = '0s'", Some("gap"), "longer than zero"),
            ("count = 0", Some("count"), "use 1 or more"),
            ("size = '10001s'\nslide = '1s'", Some("slide"), "10001 windows; the limit is 10000"),
            ("size = '1d'\nzone = 'Europe/Milan'", Some("zone"), "is not a time zone"),
            ("size = '1.5 months'", Some("size"), "whole number of months"),
            ("size = '1 month'\nslide = '1d'", Some("slide"), "give both in months"),
            ("count = 1\nkey = ['window_end']", Some("key"), "rename the field in a `map` stage"),
            ("count = 1\naggregate = { window_start = 'min(v)' }", Some("aggregate.window_start"), "bounds"),
        ],
    );
}

#[test]
fn kalman() {
    assert_refused(
        "kalman",
        &[
            ("field = 'v'\nr = 1", None, "the key `q` is missing"),
            ("field = 'k'\nq = 1\nr = 1", Some("field"), "`k` is text, not a number"),
            ("field = 'v'\nkey = ['v']\nq = 1\nr = 1", Some("field"), "part of the key"),
            ("field = 'v'\nq = -1\nr = 1", Some("q"), "-1 is negative"),
            ("field = 'v'\nq = 1\nr = -1", Some("r"), "-1 is negative"),
            ("field = 'v'\nq = 1\nr = 1\np0 = -1", Some("p0"), "-1 is negative"),
            ("field = 'v'\nq = 0\nr = 0", Some("r"), "`r` and `q` both 0"),
            ("field = 'v'\nq = 1\nr = 0\nh = 0", Some("r"), "`r` and `h` both 0"),
            ("field = 'v'\nq = nan\nr = 1", Some("q"), "a finite number"),
        ],
    );
}

#[test]
fn the_operators_that_go_by_key() {
    assert_refused(
        "deduplicate",
        &[("", None, "the key `key` is missing"), ("key = []", Some("key"), "empty")],
    );
    assert_refused(
        "throttle",
        &[
            ("every = '0s'", Some("every"), "longer than zero"),
            ("every = '1s'\nlimit = 0", Some("limit"), "1 or more"),
        ],
    );
    assert_refused("timeout", &[("", None, "add `after = ")]);
    assert_refused(
        "previous",
        &[
            ("set = {}", Some("set"), "from 1 to"),
            ("key = 'k'\nset = { k = 'v' }", Some("set.k"), "key field"),
        ],
    );
    assert_refused("unnest", &[("field = 'k'", Some("field"), "`k` is text, not json")]);
    assert_refused(
        "on_change",
        &[
            ("field = 'k'\ndeadband = 1", Some("deadband"), "is a number"),
            ("field = 'v'\ndeadband = -1", Some("deadband"), "negative"),
        ],
    );
    assert_refused(
        "top",
        &[
            ("by = 'v'\nlimit = 0", Some("limit"), "not from 1 to 10000"),
            ("by = []\nlimit = 1", Some("by"), "from 1 to 16"),
            ("by = 'w DESC'\nlimit = 1", Some("by"), "field `w`"),
            ("by = 'v'\nlimit = 1\nzone = 'UTC'", Some("zone"), "goes with `size`"),
            ("by = 'v'\nlimit = 1\nsize = '1s'", None, "adds the field `window_end`, which its input has"),
        ],
    );
}

#[test]
fn the_samplers() {
    assert_refused(
        "sample",
        &[
            ("method = 'resevoir'", Some("method"), "did you mean `reservoir`?"),
            ("method = 'hash'\ntake = 1", Some("take"), "it takes `field`, `share` and `seed`"),
            ("method = 'hash'\nfield = 'k'\nshare = 10", Some("share"), "write 1% as 0.01"),
            ("method = 'systematic'\nevery = 0", Some("every"), "use 1 or more"),
            ("method = 'stratified'\nshare = 0.5", None, "the key `key` is missing"),
            ("method = 'reservoir'\ntake = 5", None, "add one of `size`, `count`"),
            ("method = 'reservoir'\ntake = 500000\ncount = 1", Some("take"), "the limit of 100000"),
            ("method = 'binary-bernoulli'\ntake = 5", None, "the key `size` is missing"),
        ],
    );
    assert_refused("bloom", &[("field = 'k'\nvalues = ['a']\nerror = 0", Some("error"), "is not from")]);
    assert_refused("count_min", &[("field = 'k'\nconfidence = 1", Some("confidence"), "from 0.5 to 0.9999")]);
    assert_refused("sample_and_hold", &[("field = 'k'", None, "the key `probability` is missing")]);
}
