//! Correct programs that need a real compiler or runtime to show that they pass.

use serde_json::json;

use crate::{
    catalogue::{grade, serving},
    grading::assert_verdicts,
    support::base64,
};

#[tokio::test]
async fn java_finds_all_of_its_input_ready_and_has_a_heap_and_a_stack_that_follow_the_limit() {
    let source = r#"import java.io.*;
        public class Solution {
            static int depth(int n) { return n == 0 ? 0 : 1 + depth(n - 1); }
            public static void main(String[] arguments) throws IOException {
                BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
                int[] numbers = new int[Integer.parseInt(in.readLine())];
                int lines = 0;
                for (; in.ready(); lines++) in.readLine();
                System.out.println(numbers.length + " " + depth(lines));
            }
        }"#;
    let case = |length: u32, lines: usize| json!({"stdin": format!("{length}\n{}", "line\n".repeat(lines)), "expectedOutput": format!("{length} {lines}")});
    let cases = [case(0, 300_000), case(0, 300_000), case(40_000_000, 0), case(100_000_000, 0), case(200_000_000, 0)];
    let run =
        grade(&serving("java").await, "java", json!({"source": source, "cases": cases, "memoryLimit": 512})).await;
    assert_verdicts(&run, &["ok", "ok", "ok", "ok", "memory_limit"]);
}

#[tokio::test]
async fn java_sources_pass_as_learners_name_and_save_them() {
    let server = serving("java").await;
    let main = |word: &str| format!("public static void main(String[] a) {{ System.out.println({word}); }}");
    let hello = main("\"hi\"");
    for files in [
        json!([{"path": "Main.java", "text": format!("package de.course; public class Main {{ {hello} }}")}]),
        json!([{"path": "Words.java", "text": "class Words { static String hi = \"hi\"; }"},
               {"path": "my src/App.java", "text": format!("class Start {{ {} }}", main("Words.hi"))}]),
        json!([{"path": "Größe.java", "content": base64(format!("\u{feff}public class Größe {{\r\n{hello} }}"))}]),
    ] {
        assert_verdicts(&grade(&server, "java", json!({"files": files, "expectedOutput": "hi"})).await, &["ok"]);
    }
}

#[tokio::test]
async fn c_recurses_a_million_deep() {
    let source = r#"#include <stdio.h>
        int depth(int n) { volatile char frame[48] = {1}; return n ? depth(n - 1) + frame[0] : 0; }
        int main(void) { printf("%d\n", depth(1000000)); }"#;
    let run =
        grade(&serving("c").await, "c", json!({"source": source, "expectedOutput": "1000000", "memoryLimit": 256}))
            .await;
    assert_verdicts(&run, &["ok"]);
    assert!(run["cases"][0]["memoryKb"].as_u64().unwrap() > 48_000, "{run}");
}

#[tokio::test]
async fn the_whole_standard_library_compiles_for_a_small_task() {
    let source = "#include <bits/stdc++.h>\nint main() { int a, b; std::cin >> a >> b; std::cout << a + b; }";
    let changes = json!({"source": source, "stdin": "1 2", "expectedOutput": "3", "memoryLimit": 64});
    let run = grade(&serving("cpp").await, "cpp", changes).await;
    assert_verdicts(&run, &["ok"]);
    assert!(run["compile"]["memoryKb"].as_u64().unwrap() > 64 << 10, "{run}");
}

#[tokio::test]
async fn python_sees_the_size_of_its_input_and_binds_the_same_port_in_each_case() {
    let source = "import os, socket
print(os.read(0, os.fstat(0).st_size).decode())
listener = socket.socket()
listener.bind(('127.0.0.1', 5000))
listener.listen()
client = socket.create_connection(('127.0.0.1', 5000))
listener.accept()[0].close()
client.recv(1)";
    let case = json!({"stdin": "abc", "expectedOutput": "abc"});
    let run = grade(&serving("python").await, "python", json!({"source": source, "cases": [case, case]})).await;
    assert_verdicts(&run, &["ok", "ok"]);
}

#[tokio::test]
async fn a_mapped_data_set_is_not_shown_as_the_programs_memory() {
    let source = "import mmap
with open('data', 'rb') as file:
    print(sum(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[::4096]))";
    let changes =
        json!({"source": source, "compile": "head -c 100M /dev/zero > data", "expectedOutput": "0", "memoryLimit": 32});
    let run = grade(&serving("python").await, "python", changes).await;
    assert_verdicts(&run, &["ok"]);
    assert!(run["cases"][0]["memoryKb"].as_u64().unwrap() < 32 << 10, "{run}");
}

#[cfg(target_arch = "x86_64")]
#[tokio::test]
async fn a_32_bit_program_runs_or_is_told_why_not() {
    let files = json!([{"path": "exit.s", "text": ".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n"}]);
    let changes = json!({"files": files, "compile": "as --32 -o exit.o exit.s && ld -m elf_i386 -o main exit.o"});
    let run = grade(&serving("c").await, "c", changes).await;
    let case = &run["cases"][0];
    assert!(case["verdict"] == "ok" || case["message"].as_str().unwrap().contains("32-bit"), "{run}");
}
