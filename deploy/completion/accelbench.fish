# Completion for fish. The program itself says what may come next.

function __accelbench_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    command -q $program; or return
    set -l lines ($program __complete $words[2..] "$typed" 2>/dev/null)
    string join \n -- $lines[2..]
    if test "$lines[1]" = files
        __fish_complete_path "$typed"
    end
end

complete --command accelbench --no-files --arguments '(__accelbench_complete)'
