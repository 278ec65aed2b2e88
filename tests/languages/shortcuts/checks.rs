//! A check of the syntax that is left until after the first case has the result that it would have had before.

use serde_json::{Value, json};

use super::shortcut;
use crate::{
    catalogue::{grade, serving},
    grading::column,
    support::merged,
};

#[tokio::test]
async fn a_deferred_check_gives_the_result_of_one_that_runs_first() {
    let server = serving("python").await;
    let compile = &server.get("/languages").await.expect(200)["languages"][0]["compile"];
    let result = |run: &Value| {
        let compile = ["verdict", "exitCode", "stdout", "stderr"].map(|field| run["compile"][field].clone());
        json!([run["verdict"], run["score"], compile, column(run, "verdict"), column(run, "stdout")])
    };
    let cases = json!([{"stdin": "1", "expectedOutput": "1"}, {"stdin": "0", "expectedOutput": "1"}]);
    let replaced = json!([{"files": [{"path": "main.py", "text": "pass"}]}]);
    for (changes, verdict, expected) in [
        (json!({"source": "print(1)"}), "ok", "implied"),
        (json!({"source": "print(2)"}), "wrong_answer", "implied"),
        (json!({"source": "print(1 // int(input()))"}), "runtime_error", "implied"),
        (json!({"source": "print(1)\ndef broken(:"}), "compile_error", "none"),
        (json!({"source": "print(1)\nreturn"}), "compile_error", "none"),
        (json!({"source": "print(1)\n#\0\n("}), "compile_error", "none"),
        (json!({"source": "print(int(1 is 1))"}), "ok", "none"),
        (json!({"source": "exec('(')"}), "runtime_error", "none"),
        (json!({"source": "open('main.py', 'w').write('('); exit(1)"}), "runtime_error", "none"),
        (json!({"source": "(", "command": "true"}), "compile_error", "none"),
        (json!({"source": "(", "cases": [{"command": "true"}]}), "compile_error", "none"),
        (json!({"source": "(", "cases": replaced}), "compile_error", "none"),
    ] {
        let request = merged(json!({"cases": cases}), changes);
        let usual = grade(&server, "python", request.clone()).await;
        let checked_first = grade(&server, "python", merged(request.clone(), json!({"compile": compile}))).await;
        assert_eq!(result(&usual), result(&checked_first), "{request}");
        assert_eq!((usual["verdict"].as_str(), shortcut(&usual)), (Some(verdict), expected), "{request}");
    }
}
