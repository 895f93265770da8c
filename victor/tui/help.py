"""What `?` shows."""

HELP = """\
| Lanes | |
|---|---|
| `←` `→` `tab`, click | Go to another lane. In the roster, `↑` `↓` |
| `↑` `↓` `pgup` `end`, wheel | Scroll a lane. At its end it follows again |
| `enter`, double click | Zoom. `esc` goes back |
| `d` | Unfold thinking, arguments and results |
| `t` `b` `l` `i` | Timeline; plan; team log; portfolio records |
| | |
| **The run** | |
| `m`, paste | Write a message, or a follow-up once it has ended |
| `a` | Answer the requests that wait |
| `v` | The files that it changed |
| `g` | List and withdraw what is always allowed |
| `p` `r` | Pause; resume. All work is kept |
| `x` `R` | Stop the run or one member; retry a member |
| `f` | Fork from a step |
| `o` `c` `s` | Open, copy or save the answer |
| `esc` | All runs. This one goes on |
| | |
| **A message** | |
| `enter` `ctrl+s` | Send; send and cut short the model call |
| `tab` `ctrl+j` `esc` | Another addressee; new line; close |
| | |
| **The changes** | |
| `space` `a` `x` | Choose a file; apply the chosen or all; discard |
| `pgup` `pgdn` `w` | Scroll the diff; one member's files alone |
| | |
| **A request** | |
| `y` `n` `e` `r` | Approve, reject, edit, or reply for the tool |
| `A` | Always allow what it names, for this member and run |
| `←` `→` `esc` | Another request; leave them for later |
| | |
| **Anywhere** | |
| `ctrl+t` | Light or dark |
| `q` `ctrl+q` | Pause and quit. Press again not to wait |
"""
