//! Operators and casts on typed fields.

use crate::table::check;

#[test]
fn arithmetic_is_checked() {
    check(
        r"
        1 + 2 * 3 - -i => 14
        i / 2 => 3
        -i / 2 => -3
        i / 2.0 => 3.5
        -i % 4 => -3
        f % 1 => 0.5
        10 - f * i => -7.5
        .5 + 1e1 => 10.5
        i + gap => null
        gap / 0 => null
        NULL + 1 => null
        big + 2 => 9007199254740995
        -9223372036854775808 % -1 => 0
        1 + i / zero => fails: division by zero in `i / zero`
        i % zero => fails: division by zero
        f / zero => fails: division by zero
        1 / 0 => fails: division by zero
        (top + 1) - 1 => fails: 64-bit integer in `(top + 1)`
        top * 2 => fails: 64-bit
        -(-top - 1) => fails: 64-bit
        (-top - 1) / -1 => fails: 64-bit
        f * 1e308 => fails: not a finite number
        ",
    );
}

#[test]
fn comparisons_are_exact() {
    check(
        r"
        i = 7 AND i == 7.0 AND i != 8 AND i <> f => true
        i < 7 OR i > 7 OR 7 < i OR f >= i => false
        i <= 7 AND i >= 7 AND f < i AND i>-1 AND -2<-1 => true
        big > 9007199254740992.0 => true
        big = 9007199254740992.0 => false
        9007199254740992.0 < big => true
        9007199254740993 > f + 9007199254740989.5 => true
        top < 9223372036854775808.0 => true
        top >= 9223372036854775808.0 => false
        s > 'H' AND s < 'I' AND s <> 'héllo' => true
        ok > false => true
        i = NULL => null
        NULL = NULL => null
        gap IS DISTINCT FROM NULL => false
        gap IS DISTINCT FROM i => true
        i IS NOT DISTINCT FROM 7.0 AND ok => true
        i BETWEEN 7 AND 8 AND ok => true
        i + 1 NOT BETWEEN f AND 7.5 => true
        i BETWEEN gap AND 3 => false
        i BETWEEN gap AND 9 => null
        ",
    );
}

#[test]
fn logic_has_three_values() {
    check(
        r"
        maybe AND true => null
        maybe AND false => false
        maybe OR ok => true
        maybe OR false => null
        NOT maybe => null
        NOT i = 8 => true
        maybe IS NULL AND ok IS NOT NULL => true
        maybe IS TRUE OR maybe IS FALSE => false
        maybe IS NOT TRUE AND maybe IS NOT FALSE AND ok IS TRUE => true
        ",
    );
}

#[test]
fn a_branch_not_taken_cannot_fail() {
    check(
        r"
        CASE WHEN zero = 0 THEN 0 ELSE i / zero END => 0
        CASE WHEN ok THEN 1 WHEN 1 / 0 > 1 THEN 2 END => 1
        zero <> 0 AND i / zero > 1 => false
        zero = 0 OR i / zero > 1 => true
        coalesce(gap, i, 1 / zero) => 7
        if(ok, 1, 1 / 0) => 1
        coalesce(i / zero, 1) => fails: division by zero
        i / zero IS NULL => fails: division by zero
        TRY_CAST(i / zero AS text) => fails: division by zero
        ",
    );
}

#[test]
fn choices() {
    check(
        r"
        CASE i + 1 WHEN 7 THEN 'a' WHEN 8 THEN 'b' ELSE 'c' END => 'b'
        CASE gap WHEN NULL THEN 1 END => null
        CASE WHEN maybe THEN 1 ELSE f END => 2.5
        CASE WHEN ok THEN 1 ELSE f END => 1.0
        CASE i + 1 WHEN CASE i * 2 WHEN 14 THEN 0 END THEN 0 WHEN 8 THEN 1 END => 1
        coalesce(NULL, ts, '2020-01-01') => 2024-03-31T01:30:45.250Z
        nullif(i + 0, 7) => null
        nullif(i, f) => 7
        if(maybe, 1) => null
        greatest(i, gap, f) => 7.0
        least('b', s, NULL) => 'Héllo'
        ",
    );
}

#[test]
fn lists() {
    check(
        r"
        i IN (1, 7) => true
        i IN (7.0, 2.5) AND f IN (7, 2.5) => true
        big IN (9007199254740992.0) => false
        i NOT IN (1, 2) => true
        i NOT IN (1, NULL) => null
        i IN (7, NULL) => true
        gap IN (1) => null
        i + 0 IN (zero, (f), i) => true
        s IN ('a', 'Héllo') => true
        ts IN ('2024-03-31T01:30:45.25Z') => true
        ok IN (false) => false
        ",
    );
}

#[test]
fn patterns() {
    check(
        r"
        s LIKE 'H_llo' => true
        s LIKE 'h%' => false
        s ILIKE 'hÉ%O' => true
        s NOT LIKE '%l_o%' => false
        s LIKE '%lo%o' => false
        '' LIKE '%' => true
        s LIKE s || '%' => true
        '5%' LIKE '5\%' AND '55' NOT LIKE '5\%' => true
        'a_' LIKE 'a!_' ESCAPE '!' => true
        'a\' LIKE 'a\' ESCAPE '' => true
        s LIKE NULL => null
        repeat('a', 5000) LIKE repeat('%a', 200) || '%b' => false
        s LIKE 'a\' => invalid: ends with its escape
        s LIKE repeat(s, 200) => fails: limit of 1024
        ",
    );
}

#[test]
fn casts() {
    check(
        r#"
        s || i + 1 || ok || f => 'Héllo8true2.5'
        s || NULL => null
        CAST(f AS int) => 3
        CAST(-f AS BIGINT) => -3
        i::double precision / 2 => 3.5
        ' 9007199254740993 '::integer => 9007199254740993
        'NaN'::real => null
        'yes'::bool AND i::boolean => true
        ok::int => 1
        ts::varchar => '2024-03-31T01:30:45.250Z'
        ts::int::timestamp = ts => true
        ts::json => json "2024-03-31T01:30:45.250Z"
        CAST(NULL AS int) + 1 => null
        s::int => fails: "Héllo" is not a whole number in `CAST(s AS int)`
        1e19::int => fails: 64-bit
        top::timestamp => fails: outside the years
        TRY_CAST(s AS float) => null
        TRY_CAST(top AS timestamp) => null
        TRY_CAST('1' AS string) => '1'
        "#,
    );
}

#[test]
fn times() {
    check(
        r"
        ts > '2024-03-31' AND '2024-03-31 02:00:00' > ts => true
        ts BETWEEN DATE '2024-03-31' AND TIMESTAMP '2024-03-31T04:00:00+02:00' => true
        ts + INTERVAL '1 hour 30 minutes' => 2024-03-31T03:00:45.250Z
        ts - INTERVAL '1' DAY => 2024-03-30T01:30:45.250Z
        INTERVAL 250 milliseconds + ts => 2024-03-31T01:30:45.500Z
        ts + i * INTERVAL '-1s' => 2024-03-31T01:30:38.250Z
        ts - '2024-03-31T01:30:00Z' => 45.25
        ts - '2024-03-31' > INTERVAL '90 minutes' => true
        ts + top * INTERVAL '1 day' => fails: outside the years
        ",
    );
}

#[test]
fn names() {
    check(
        r#"
        "odd name" + `odd name` => 6
        I + OK::int => 8
        Twin * 10 + twin => 12
        TWIN => invalid: there is no field `TWIN`
        i -- a comment => 7
        "#,
    );
}
