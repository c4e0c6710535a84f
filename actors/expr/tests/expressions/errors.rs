//! Mistakes are found before anything runs, with their likely fix.

use crate::table::check;

#[test]
fn syntax() {
    check(
        r"
        i > => invalid: expected a value, found the end
        (i => invalid: expected ), found the end
        i 5 => invalid: at character 3: unexpected `5`
        i) => invalid: check that the brackets match
        i; DROP TABLE t => invalid: unexpected `;`
        SELECT 1 => invalid: unexpected `1`
        i IN (SELECT 1) => invalid: cannot be read
        'open => invalid: Unterminated
        ok && ok => invalid: write AND
        i ^ 2 => invalid: write pow(x, y)
        i AS n => invalid: remove it
        p.items.0 => invalid: as in `items[0]`
        p.items[1:2] => invalid: unexpected `:`
        -- nothing => invalid: is empty
        99999999999999999999 => invalid: 64-bit
        1e999 => invalid: not a finite number
        ",
    );
}

#[test]
fn names() {
    check(
        r#"
        mabye => invalid: there is no field `mabye`; did you mean `maybe`?
        s = "hot" => invalid: text goes in single quotes, as in 'hot'
        lowre(s) => invalid: there is no function `lowre`; did you mean `lower`?
        avg(f) => invalid: is an aggregate function
        lower(DISTINCT s) => invalid: is not an aggregate function
        lower(s, s) => invalid: too many arguments; write lower(text)
        i::flaot => invalid: did you mean `float`?
        f::numeric(4, 2) => invalid: remove the size
        date_trunc('huor', ts) => invalid: did you mean `hour`?
        date_trunc(s, ts) => invalid: is not constant text
        hour(ts, 'Mars/Base') => invalid: is not a time zone
        strftime(ts, '%') => invalid: is not a time format
        ts + INTERVAL '1 month' => invalid: fixed length
        "#,
    );
}

#[test]
fn types() {
    check(
        r"
        s > 1 => invalid: `s` is text and `1` is int, which cannot be compared
        s + 'x' => invalid: join texts with `||`
        s * 2 => invalid: write CAST(s AS float)
        i AND ok => invalid: as in `i > 0`
        lower(i) => invalid: in `lower(i)`, `i` is int, where text is needed
        i IN (1, 'a') => invalid: cannot be compared
        CASE WHEN ok THEN 1 ELSE 'a' END => invalid: must have one type
        ts > 'noon' => invalid: 'noon' is not a time
        ts > s => invalid: write CAST(s AS timestamp)
        ts + 5 => invalid: INTERVAL '5 seconds'
        ts::bool => invalid: cannot become bool
        s.x => invalid: write CAST(s AS json)
        p[f] => invalid: neither a key nor an index
        ",
    );
}
