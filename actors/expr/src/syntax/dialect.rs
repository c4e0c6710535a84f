//! Reads operands for sqlparser. Where an operand is due, a word is a field unless what follows says otherwise.
//! SQL's special forms of call, such as `EXTRACT(hour FROM ts)`, become ordinary calls.

use sqlparser::ast::{
    CastKind, DataType, DuplicateTreatment, Expr as Ast, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, UnaryOperator, Value,
};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, Word};

use super::INTERVAL;

/// Put after `IN (`, where it stops sqlparser from trying to read a subquery, which takes much stack.
pub(super) const LIST_START: Token = Token::Char('(');

type Parsed = Result<Ast, ParserError>;

#[derive(Debug)]
pub(super) struct Expressions;

impl Dialect for Expressions {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        Some(operand(parser))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::Arrow | Token::LongArrow => Some(Ok(self.prec_value(Precedence::DoubleColon))),
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ => None,
        }
    }
}

pub(super) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

fn take_word(parser: &mut Parser, text: &str) -> bool {
    let is_next = is_word(&parser.peek_token_ref().token, text);
    if is_next {
        parser.advance_token();
    }
    is_next
}

/// Whether the token after a word shows that the word is no field, as an operand cannot follow a field.
fn starts_operand(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(word.keyword, NoKeyword | NULL | TRUE | FALSE | CASE),
        other => matches!(other, Token::Number(..) | Token::SingleQuotedString(_) | Token::LParen),
    }
}

fn text(content: String) -> Ast {
    Ast::value(Value::SingleQuotedString(content))
}

fn operand(parser: &mut Parser) -> Parsed {
    let _ = parser.consume_token(&LIST_START);
    let next = parser.next_token();
    match next.token {
        Token::Number(digits, _) => Ok(Ast::value(Value::Number(digits, false))),
        Token::SingleQuotedString(content) => Ok(text(content)),
        Token::Minus => signed(parser, UnaryOperator::Minus),
        Token::Plus => signed(parser, UnaryOperator::Plus),
        Token::LParen => bracketed(parser),
        Token::Word(word) => after_word(parser, word),
        _ => parser.expected_ref("a value", &next),
    }
}

fn bracketed(parser: &mut Parser) -> Parsed {
    let inner = parser.parse_expr()?;
    parser.expect_token(&Token::RParen)?;
    Ok(Ast::Nested(Box::new(inner)))
}

fn signed(parser: &mut Parser, op: UnaryOperator) -> Parsed {
    // The least int has no positive counterpart, so its sign is part of the literal.
    if let Token::Number(digits, _) = &parser.peek_token_ref().token {
        let number = Ast::value(Value::Number(format!("{op}{digits}"), false));
        parser.advance_token();
        return Ok(number);
    }
    let expr = Box::new(parser.parse_subexpr(Expressions.prec_value(Precedence::MulDivModOp))?);
    Ok(Ast::UnaryOp { op, expr })
}

fn after_word(parser: &mut Parser, word: Word) -> Parsed {
    let next = parser.peek_token().token;
    let name = word.value.to_lowercase();
    if let Some(quote) = word.quote_style {
        return Ok(Ast::Identifier(Ident::with_quote(quote, word.value)));
    }
    match (name.as_str(), next) {
        ("null", _) => Ok(Ast::value(Value::Null)),
        ("true" | "false", _) => Ok(Ast::value(Value::Boolean(name == "true"))),
        ("not", _) => parser.parse_not(),
        ("case", next) if starts_operand(&next) || is_word(&next, "when") || next == Token::Minus => {
            parser.parse_case_expr()
        }
        ("cast", Token::LParen) => parser.parse_cast_expr(CastKind::Cast),
        ("try_cast", Token::LParen) => parser.parse_cast_expr(CastKind::TryCast),
        (_, Token::LParen) => call(parser, name),
        (INTERVAL, Token::SingleQuotedString(amount) | Token::Number(amount, _)) => {
            Ok(interval(parser, amount))
        }
        ("timestamp" | "date" | "json", Token::SingleQuotedString(content)) => {
            parser.advance_token();
            Ok(typed_text(if name == "json" { "json" } else { "timestamp" }, content))
        }
        _ => Ok(Ast::Identifier(Ident::new(word.value))),
    }
}

fn typed_text(type_name: &str, content: String) -> Ast {
    let data_type = DataType::Custom(ObjectName::from(vec![Ident::new(type_name)]), Vec::new());
    Ast::Cast { kind: CastKind::Cast, expr: Box::new(text(content)), data_type, format: None }
}

fn interval(parser: &mut Parser, mut amount: String) -> Ast {
    parser.advance_token();
    if let Token::Word(unit) = &parser.peek_token_ref().token
        && unit.keyword == Keyword::NoKeyword
    {
        amount = format!("{amount} {}", unit.value);
        parser.advance_token();
    }
    function(Ident::new(INTERVAL), vec![text(amount)], false, None)
}

/// The name that it gives the function has the span of the whole call.
fn call(parser: &mut Parser, mut name: String) -> Parsed {
    let start = parser.get_current_token().span.start;
    parser.expect_token(&Token::LParen)?;
    let distinct = starts_operand(&parser.peek_nth_token_ref(1).token) && take_word(parser, "distinct");
    let mut arguments = Vec::new();
    if name == "trim" {
        trim_arguments(parser, &mut name, &mut arguments)?;
    } else if !parser.consume_token(&Token::Mul) && parser.peek_token_ref().token != Token::RParen {
        listed_arguments(parser, &name, &mut arguments)?;
    }
    parser.expect_token(&Token::RParen)?;
    let filter = if take_word(parser, "filter") { Some(filter(parser)?) } else { None };
    let span = Span::new(start, parser.get_current_token().span.end);
    Ok(function(Ident::with_span(span, name), arguments, distinct, filter))
}

fn listed_arguments(parser: &mut Parser, name: &str, arguments: &mut Vec<Ast>) -> Result<(), ParserError> {
    let separators: &[&str] = match name {
        "extract" => &["from"],
        "position" => &["in"],
        "substr" | "substring" => &["from", "for"],
        _ => &[],
    };
    let stop_at_in = Expressions.prec_value(Precedence::Between);
    arguments.push(parser.parse_subexpr(if name == "position" { stop_at_in } else { 0 })?);
    if let ("extract", [Ast::Identifier(part)]) = (name, arguments.as_slice()) {
        arguments[0] = text(part.value.clone());
    }
    if separators.contains(&"for") && is_word(&parser.peek_token_ref().token, "for") {
        arguments.push(Ast::value(Value::Number("1".to_owned(), false)));
    }
    while parser.consume_token(&Token::Comma) || separators.iter().any(|word| take_word(parser, word)) {
        arguments.push(parser.parse_expr()?);
    }
    Ok(())
}

/// `TRIM([BOTH | LEADING | TRAILING] [characters] FROM text)`, or `trim(text[, characters])`.
fn trim_arguments(
    parser: &mut Parser,
    name: &mut String,
    arguments: &mut Vec<Ast>,
) -> Result<(), ParserError> {
    let second = &parser.peek_nth_token_ref(1).token;
    if starts_operand(second) || is_word(second, "from") {
        let sides = [("both", "trim"), ("leading", "ltrim"), ("trailing", "rtrim")];
        if let Some((_, function)) = sides.iter().find(|(side, _)| take_word(parser, side)) {
            *name = (*function).to_owned();
        }
    }
    if starts_operand(&parser.peek_nth_token_ref(1).token) {
        take_word(parser, "from");
    }
    listed_arguments(parser, name, arguments)?;
    if take_word(parser, "from") {
        arguments.insert(0, parser.parse_expr()?);
    }
    Ok(())
}

fn filter(parser: &mut Parser) -> Result<Box<Ast>, ParserError> {
    if !parser.consume_token(&Token::LParen) || !take_word(parser, "where") {
        return parser.expected_ref("FILTER (WHERE condition)", parser.peek_token_ref());
    }
    let condition = parser.parse_expr()?;
    parser.expect_token(&Token::RParen)?;
    Ok(Box::new(condition))
}

fn function(name: Ident, arguments: Vec<Ast>, distinct: bool, filter: Option<Box<Ast>>) -> Ast {
    let args =
        arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    let duplicate_treatment = distinct.then_some(DuplicateTreatment::Distinct);
    Ast::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter,
        null_treatment: None,
        over: None,
    })
}
