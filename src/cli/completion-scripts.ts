// Candidates are users' text, so they are quoted and never passed through compgen, which would expand them.
const bash = `_vgpuctl() {
  local words=() word typed
  read -r -a words <<<"\${COMP_LINE:0:COMP_POINT}"
  [[ \${COMP_LINE:COMP_POINT-1:1} == " " ]] && words+=("")
  typed=\${words[-1]}
  COMPREPLY=()
  while IFS= read -r word; do
    # bash splits words at colons, so it replaces only what follows the last one.
    printf -v word %q "\${word#"\${typed%"\${typed##*:}"}"}"
    COMPREPLY+=("$word")
  done < <(vgpuctl __complete "\${words[@]:1}" 2>/dev/null)
}
complete -o default -F _vgpuctl vgpuctl`;

const zsh = `#compdef vgpuctl
_vgpuctl() {
  local -a found
  found=(\${(f)"$(vgpuctl __complete "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _vgpuctl ]]; then _vgpuctl "$@"; else compdef _vgpuctl vgpuctl; fi`;

export const COMPLETION_SCRIPTS = { bash, zsh } as const;
