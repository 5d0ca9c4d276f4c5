use meshling_mcp_relay::{Json, Object};
use serde_json::{Value, json};

fn json(text: &str) -> Json {
    text.parse().unwrap()
}

#[test]
fn editing_one_member_leaves_the_others_as_they_were() {
    let text = r#"{"b": 1e400, "\u0061": "\ud83d", "\udead": [ -0.0 ], "c": 1, "c": 2}"#;
    let mut object = json(text).to_object().unwrap();
    assert_eq!((object.read("c"), object.read("a")), (Some(2), Some("\u{fffd}".to_owned())));
    object.set("c", json!(3));
    object.set("new \"one\"", Object::new());
    assert_eq!(
        Json::from(object).as_str(),
        r#"{"b":1e400,"\u0061":"\ud83d","\udead":[ -0.0 ],"c":3,"c":3,"new \"one\"":{}}"#
    );
}

#[test]
fn a_name_reads_back_whatever_its_characters() {
    for character in ('\0'..='\u{100}').chain(['\u{2028}', '😀']) {
        let name = format!("a{character}b");
        let object = Object::new().with(&name, json!(1));
        let written = Json::from(object.clone());
        assert_eq!(serde_json::from_str::<Value>(written.as_str()).unwrap(), json!({&name: 1}));
        assert_eq!(written.to_object().unwrap().read(&name), Some(1));
        assert_eq!(written.to_object(), Some(object));
    }
}

#[test]
fn a_typed_view_is_the_nearest_value() {
    for (text, nearest) in [
        ("0.09090909090909091", json!(1.0 / 11.0)),
        ("[1e400, -1e400]", json!([f64::MAX, f64::MIN])),
        (r#""\ud83d\ude00 \ud83d \\ud83d \ude00""#, json!("😀 \u{fffd} \\ud83d \u{fffd}")),
    ] {
        assert_eq!(json(text).parse::<Value>().unwrap(), nearest, "{text}");
    }
}

#[test]
fn indenting_is_as_serde_jsons() {
    let value = json!({"a": [], "b": {}, "c": [1, {"d": "x, \"y\": {z"}], "e": null});
    assert_eq!(format!("{:#}", Json::from(value.clone())), format!("{value:#}"));
}
