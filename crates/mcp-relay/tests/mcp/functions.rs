use meshling_mcp_relay::{
    Functions, Invocation,
    rmcp::{model::ToolAnnotations, schemars},
};
use serde_json::json;

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Weather {
    degrees: i32,
}

#[tokio::test]
async fn a_structured_tool_gives_what_its_schema_says_and_only_the_last_is_annotated() {
    let functions = Functions::new()
        .structured_tool("weather", "", async |(), _| Ok(Weather { degrees: 4 }))
        .structured_tool("days", "", async |(), _| Ok(vec!["Monday"]))
        .annotated(ToolAnnotations::new().read_only(true));
    for (tool, (member, value, is_annotated)) in functions
        .tools()
        .iter()
        .zip([("result", json!(["Monday"]), true), ("degrees", json!(4), false)])
    {
        let schema = tool.output_schema.as_ref().unwrap();
        assert_eq!((&schema["type"], &schema["required"]), (&json!("object"), &json!([member])));
        let result = functions.call(&tool.name, json!({}), Invocation::default()).await.unwrap();
        assert_eq!(result.into_raw().structured_content, Some(json!({member: value})));
        assert_eq!(tool.annotations.is_some(), is_annotated);
    }
}
