//! The preparations of C++, Java and Go give the results of the plain commands.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{end_of_preparation, options, shortcut, stdout};
use crate::{
    catalogue::grade,
    client::{assert_has, judge0},
    support::{Server, merged},
};

/// A server on which `language` is prepared, after a first run of `source`.
async fn prepared(language: &str, source: &str, environment: Value) -> Server {
    let server = options(&json!([])).start().await;
    server.put_environment(0, merged(json!({"memoryLimit": 512, "languages": [language]}), environment)).await;
    assert_eq!(shortcut(&grade(&server, language, json!({"source": source})).await), "none");
    assert_eq!(end_of_preparation(&server, language).await, "ready", "{}", server.log());
    server
}

/// Grades `source` as usual, and with the same compile command given by the run, which gets no prepared files. Both must
/// have the same result.
async fn grade_both_ways(server: &Server, language: &str, source: &str) -> Value {
    let compile = &server.get("/languages").await.expect(200)["languages"][0]["compile"];
    let (usual, plain) = tokio::join!(
        grade(server, language, json!({"source": source})),
        grade(server, language, json!({"source": source, "compile": compile})),
    );
    let result = |run: &Value| {
        let steps = [&run["compile"], &run["cases"][0]];
        steps.map(|step| ["verdict", "exitCode", "stdout", "stderr"].map(|field| step[field].clone()))
    };
    assert_eq!((result(&usual), shortcut(&plain)), (result(&plain), "none"));
    usual
}

#[tokio::test]
async fn cpp_with_a_precompiled_header_gives_the_same_results() {
    const ALL: &str = "#include <bits/stdc++.h>\n";
    let server = prepared("cpp", "int main() {}", json!({})).await;
    let print =
        |before: &str, value: &str| json!({"source": format!("{before}\nsigned main() {{ std::cout << ({value}); }}")});
    let with_file = |before: &str, value: &str, path: &str, text: &str| {
        merged(print(before, value), json!({"files": [{"path": path, "text": text}]}))
    };
    let own_header = "#include <iostream>\nint own = 7;";
    let own_cfenv = "#include <fenv.h>\ninline int own = 8;";
    let programs = [
        (print(&format!("{ALL}#define int long long"), "sizeof(int)"), "8", "prepared"),
        // Both of these macros change the header, so GCC must leave the precompiled one aside.
        (print(&format!("#define _GLIBCXX_DEBUG\n{ALL}"), "sizeof(std::vector<int>) > 24"), "1", "prepared"),
        (print(&format!("#define NDEBUG\n{ALL}"), "assert(false), 2"), "2", "prepared"),
        (print(&format!("{ALL}{ALL}"), "3"), "3", "none"),
        (with_file(ALL, "own", "bits/stdc++.h", own_header), "7", "prepared"),
        (with_file(ALL, "own", "cfenv", own_cfenv), "8", "prepared"),
    ];
    let runs = join_all(programs.iter().map(|(changes, ..)| grade(&server, "cpp", changes.clone()))).await;
    for ((changes, output, expected), run) in programs.iter().zip(&runs) {
        assert_eq!((stdout(run), shortcut(run)), (*output, *expected), "{changes}");
    }
    // GCC reads the precompiled header in place of the text of all that it includes.
    let listing = json!({"source": format!("{ALL}int main() {{}}"), "environment": {"SUNPRO_DEPENDENCIES": "read"},
        "command": "grep -c stl_vector read"});
    assert_eq!(stdout(&grade(&server, "cpp", listing).await), "0\n");

    for (source, words, expected) in [
        ("int main() { std::vector<int> missing; }".into(), "is not a member of", "prepared"),
        (format!("{ALL}int main() {{ std::vectr<int> v; }}"), "vectr", "prepared"),
        (format!("{ALL}int main() {{ std::list<int> l; sort(l.begin(), l.end()); }}"), "from main.cpp:1", "none"),
    ] {
        let run = grade_both_ways(&server, "cpp", &source).await;
        assert!(run["compile"]["stderr"].as_str().unwrap().contains(words), "{run}");
        assert_eq!((run["verdict"].as_str(), shortcut(&run)), (Some("compile_error"), expected));
    }

    // A foreign API's compiler gets the files too, unless the client has chosen flags.
    let source = format!("{ALL}int main() {{ std::cout << __cplusplus; }}");
    for (options, year, expected) in [("", "201703", "prepared"), ("-std=c++11", "201103", "none")] {
        let shown = judge0(&server).submit(54, &source, json!({"compiler_options": options})).await;
        assert_has(&shown, json!({"stdout": year}));
        let run = server.get(&format!("/runs/{}", shown["token"].as_str().unwrap())).await.expect(200);
        assert_eq!(shortcut(&run), expected);
    }
}

#[tokio::test]
async fn java_compiles_with_a_class_archive_and_runs_without() {
    let server = prepared("java", "class Main {", json!({})).await;
    let flags = "public class Main { public static void main(String[] arguments) throws Exception { System.out.print(\
        java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments() + \" \" + new Object().hashCode() \
        + java.util.Arrays.hashCode(java.nio.file.Files.readAllBytes(java.nio.file.Path.of(\"Main.class\")))); } }";
    for (source, verdict) in [(flags, "ok"), ("public class Main { int é = \"a\"; }", "compile_error")] {
        let run = grade_both_ways(&server, "java", source).await;
        assert_eq!((run["verdict"].as_str(), shortcut(&run)), (Some(verdict), "prepared"));
    }
    let logged = json!({"source": "class Main {}", "command": "grep -c 'main.JavaCompiler source: shared' loaded",
        "environment": {"JAVA_TOOL_OPTIONS": "-Xlog:class+load:file=loaded"}});
    assert_eq!(stdout(&grade(&server, "java", logged).await), "1\n");
}

#[tokio::test]
#[ignore = "needs tests/languages/install.sh"]
async fn go_builds_from_a_warm_cache_that_keeps_nothing_of_a_learner() {
    // Go's own installer puts it there. From 1.20 on, its standard library is compiled into the cache.
    let variables = json!({"PATH": "/usr/local/go/bin:/usr/bin:/bin"});
    let server = prepared("go", "package", json!({"variables": variables})).await;
    let program = |word: &str| format!("package main\nimport \"fmt\"\nfunc main() {{ fmt.Print(\"{word}\") }}");
    let run = grade(&server, "go", json!({"source": program("a learner's secret")})).await;
    assert_eq!((stdout(&run), shortcut(&run)), ("a learner's secret", "prepared"));
    let search = "grep -Rlas \"learner's secret\" /tmp /home /var/cache/tidepool | wc -l";
    let run = grade(&server, "go", json!({"source": program("other"), "command": search})).await;
    assert_eq!((stdout(&run), shortcut(&run)), ("0\n", "prepared"));
    let run = grade_both_ways(&server, "go", "package main\nfunc main() { unused := 1 }").await;
    assert_eq!((run["verdict"].as_str(), shortcut(&run)), (Some("compile_error"), "prepared"));
}
