name: tut
root: ???
annotation: joint # the events-and-scenes paper's labels; or 2016 or 2017, for that TUT Sound Events set alone
fold: 1
channel: null # 1 or 2; null is the mean of both
