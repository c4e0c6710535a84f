//! The functions on numbers, text and times.

use crate::table::check;

#[test]
fn math() {
    check(
        r"
        abs(-i) + sign(-i) => 6
        abs(-f) * sign(f) => 2.5
        abs(-top - 1) => fails: 64-bit
        round(f) + round(-f) * 10 => -27.0
        round(-0.2) => 0.0
        round(f / 3, 2) => 0.83
        round(1250.0, -2) => 1300.0
        round(f, 400) + round(f, -400) => 2.5
        round(-1250, -2) + round(i, 2) => -1293
        round(top, -1) => fails: 64-bit
        trunc(0.29, 2) => 0.29
        trunc(-f) + trunc(1299, -2) => 1198.0
        floor(-f) * ceil(f) => -9.0
        floor(big) => 9007199254740993
        sqrt(i + 9) + cbrt(27) + pow(2, 3) + power(f, 2) => 21.25
        ln(exp(1)) + log(100) + log(2, 8) + log10(10) + log2(8) => 10.0
        mod(i, 4) => 3
        round(degrees(atan2(1, 1)) + sin(radians(90)) + cos(pi()) + tan(0), 9) => 45.0
        round(asin(1) + acos(0) + atan(0) - pi() + sinh(0) + cosh(0) + tanh(0), 9) => 1.0
        sqrt(gap) => null
        sqrt(-f) => fails: not a finite number in `sqrt(-f)`
        ln(zero) => fails: not a finite number
        log(0, f) => fails: not a finite number
        ",
    );
}

#[test]
fn text() {
    check(
        r"
        length(s) + char_length('') => 5
        lower(s) || upper(s) || upper('a') => 'hélloHÉLLOA'
        trim('  a ') || ltrim(' b ') || rtrim(' c ') => 'ab  c'
        trim(s, 'oH') || trim(s, repeat('oH', 50)) => 'élléll'
        TRIM(LEADING 'x' FROM 'xax') || TRIM(TRAILING FROM ' b ') || TRIM('x' FROM 'xcx') => 'ax bc'
        TRIM(BOTH FROM ' a ') || TRIM(FROM ' b ') => 'ab'
        substr(s, 2) || substring(s, 2, 2) => 'élloél'
        SUBSTRING(s FROM 0 FOR 2) || SUBSTRING(s FOR 2) || substr(s, top, top) => 'HHé'
        substr(s, 1, -1) => fails: negative
        left(s, 2) || left(s, -4) || right(s, 2) || right(s, -4) || right(s, top) => 'HéHlooHéllo'
        replace(s, 'l', 'LL') || replace(s, '', 'x') => 'HéLLLLoHéllo'
        concat(s, gap, 1, ok) => 'Héllo1true'
        concat_ws('-', gap, '', i, NULL, 'x') => '-7-x'
        concat_ws(NULL, s) => null
        split_part('a/b/c', '/', 2) || split_part('a/b/c', '/', -1) || split_part(s, '/', 2) => 'bc'
        split_part(s, '/', 0) => fails: counted from 1
        POSITION('l' IN s) * 100 + strpos(s, 'o') * 10 + position('z', s) => 350
        starts_with(s, 'Hé') AND ends_with(s, 'o') AND NOT contains(s, 'x') => true
        lpad(s, 8, 'ab') || rpad(s, 6) || lpad(s, 2) || rpad(s, 9, '') => 'abaHélloHéllo HéHéllo'
        repeat('ab', 2) || repeat(s, -1) || repeat('', top) || reverse(s) => 'ababolléH'
        repeat(s, top) => fails: longer than the limit
        lpad(s, top) => fails: longer than the limit
        replace(repeat('a', 100000), 'a', repeat('b', 100000)) => fails: longer than the limit
        repeat('a', 1048576) || 'b' => fails: longer than the limit
        hash('') => 1622210670741801569
        hash(gap) => null
        ",
    );
}

#[test]
fn times() {
    check(
        r"
        concat_ws(' ', year(ts), month(ts), day(ts), hour(ts), minute(ts), second(ts)) => '2024 3 31 1 30 45'
        EXTRACT(HOUR FROM ts) + date_part('hours', ts, 'Europe/Rome') * 10 => 31
        concat_ws(' ', extract(dow FROM ts), extract(isodow FROM ts), extract(doy FROM ts)) => '0 7 91'
        concat_ws(' ', extract(week FROM ts), extract(quarter FROM ts), extract(millisecond FROM ts)) => '13 1 250'
        day(ts, if(ok, '-05:00')) => 30
        extract(epoch FROM ts) => 1711848645.25
        extract(epoch FROM ts - '2024-03-31') => 5445.25
        epoch_ms(ts) - epoch(ts) * 1000 => 0.0
        date_trunc('hour', ts) => 2024-03-31T01:00:00Z
        date_trunc('hour', ts, 'Asia/Kolkata') => 2024-03-31T01:30:00Z
        date_trunc('day', ts, 'Europe/Rome') => 2024-03-30T23:00:00Z
        date_trunc('hour', '2024-10-27T01:30:00Z', 'Europe/Rome') => 2024-10-27T01:00:00Z
        date_trunc('week', ts) => 2024-03-25T00:00:00Z
        date_trunc('quarter', '2024-06-30') => 2024-04-01T00:00:00Z
        date_trunc('second', '1969-12-31T23:59:59.5Z') => 1969-12-31T23:59:59Z
        to_timestamp(f) => 1970-01-01T00:00:02.500Z
        to_timestamp(p.n) = to_timestamp_millis(7000) => true
        to_timestamp('2024-01-02 03:04:05') => 2024-01-02T03:04:05Z
        to_timestamp('02/01/2024 03', '%d/%m/%Y %H') => 2024-01-02T03:00:00Z
        to_timestamp(top) => fails: outside the years
        to_timestamp(s) => fails: is not a time
        strftime(ts, '%d.%m.%Y %H:%M') || format_time(ts, ' %H%:z', 'Europe/Rome') => '31.03.2024 01:30 03+02:00'
        hour(ts, s) => fails: is not a time zone
        now() > ts AND now() = current_timestamp => true
        ",
    );
}
